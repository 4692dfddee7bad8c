"""What one GPU's samples add up to. It takes the same room however long a launch lasts."""

from collections.abc import Mapping
from dataclasses import dataclass

from ringleader.cluster.guard.gpu_samples import NVML_PERIOD_SECONDS, SAMPLE_SECONDS, Sample
from ringleader.cluster.run.records import GpuRecord

_STEPS = ("training", "input")
_MOST_OTHER_WORK = 0.1  # for each second of steps; a summary for TensorBoard spoils no sample


@dataclass
class _Mean:
    total: float = 0.0
    seconds: float = 0.0

    def add(self, total: float, seconds: float) -> None:
        self.total += total
        self.seconds += seconds


class GpuTally:
    """Keeps `record` up to date. Memory and energy count from the first sample on."""

    def __init__(self, record: GpuRecord) -> None:
        self.record = record
        self.has_all_energy = False
        self._counter: tuple[float, float] | None = None  # a time, and the joules by then
        self._energy, self._busy, self._pending = _Mean(), _Mean(), _Mean()
        self._last: float | None = None
        self._booked: Mapping[str, float] = {}
        self._booked_at = self._settled = 0.0

    def add(self, sample: Sample, booked: Mapping[str, float]) -> None:
        """`booked` is the rank's timesheet at that moment."""
        record = self.record
        if sample.memory_bytes is not None and sample.memory_total_bytes is not None:
            record.memory_bytes = max(record.memory_bytes or 0, int(sample.memory_bytes))
            record.memory_total_bytes = int(sample.memory_total_bytes)
        self._add_energy(sample)
        if self._last is None:
            self._start_over(sample.at, booked)
        elif sample.utilization is not None and sample.at >= self._settled:
            # After a gap, as when the job was suspended, a sample speaks only for NVML's period.
            seconds = min(sample.at - self._last, NVML_PERIOD_SECONDS)
            self._pending.add(sample.utilization * seconds, seconds)
        self._last = sample.at
        if not record.of_training:
            self._count_pending()
        elif booked != self._booked:
            self._judge_pending(sample.at, booked)

    def _add_energy(self, sample: Sample) -> None:
        self.has_all_energy = sample.joules is not None
        if sample.joules is None:
            return
        # The counter starts again with the driver.
        if self._counter and sample.joules >= self._counter[1]:
            self._energy.add(sample.joules - self._counter[1], sample.at - self._counter[0])
        self._counter = sample.at, sample.joules
        if self._energy.total:
            self.record.energy_joules = round(self._energy.total, 3)
            self.record.watts = round(self._energy.total / self._energy.seconds, 1)

    def _judge_pending(self, now: float, booked: Mapping[str, float]) -> None:
        """A rank books its work as it ends, so only then is it known what the samples were of."""
        spent = {work: seconds - self._booked[work] for work, seconds in booked.items()}
        steps = sum(spent.pop(work) for work in _STEPS)
        unbooked = now - self._booked_at - steps
        other = sum(map(abs, spent.values()))
        if steps > 0 and other <= _MOST_OTHER_WORK * steps and unbooked < 2 * SAMPLE_SECONDS:
            self._count_pending()
            self._booked, self._booked_at = booked, now
        else:
            self._start_over(now, booked)

    def _start_over(self, now: float, booked: Mapping[str, float]) -> None:
        self._pending, self._settled = _Mean(), now + NVML_PERIOD_SECONDS
        self._booked, self._booked_at = booked, now

    def _count_pending(self) -> None:
        self._busy.add(self._pending.total, self._pending.seconds)
        self._pending = _Mean()
        if self._busy.seconds:
            self.record.utilization = round(self._busy.total / self._busy.seconds, 4)
            self.record.seconds = round(self._busy.seconds, 1)
