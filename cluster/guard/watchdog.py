"""How long a rank has stood still, and whether that is too long."""

from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.configs.schema import WatchdogSettings

# A longer gap between looks means that the guard itself was suspended, with the whole job.
_MAX_TICK = 1.0


class Watchdog:
    def __init__(self, heartbeat: Heartbeat, limits: WatchdogSettings) -> None:
        self.stalled = 0.0
        self.frozen = 0.0
        self._heartbeat = heartbeat
        self._limits = limits
        self._beats = heartbeat.beats
        self._patient = True
        self._longest = 0.0
        self._under_way = False
        self._alone = 0.0

    def tick(self, seconds: float, frozen: bool) -> None:
        """`frozen`: the process is stopped, as by SIGSTOP, which no phase excuses."""
        seconds = min(seconds, _MAX_TICK)
        self.frozen = self.frozen + seconds if frozen else 0.0
        self._alone = (
            self._alone + seconds if self._heartbeat.waiting and self._heartbeat.unheard else 0.0
        )
        if self._heartbeat.beats == self._beats and self._heartbeat.watched:
            self.stalled += seconds
            return
        if not self._patient:
            self._under_way = True
            self._longest = max(self._longest, self.stalled)
        self._beats, self._patient = self._heartbeat.beats, self._heartbeat.patient
        self.stalled = 0.0

    @property
    def limit(self) -> float:
        timeout = self._limits.timeout
        # Nobody waits out a long phase for a rank that no longer answers. During start-up one may
        # be silent merely because an import or a load holds the interpreter's lock.
        deserted = self._under_way and self._alone > timeout / 3
        patient = self._patient and not deserted
        return max(timeout, self._limits.startup_timeout) if patient else timeout

    @property
    def expired(self) -> bool:
        return self.stalled > self.limit or self.frozen > self._limits.timeout

    @property
    def uneasy(self) -> bool:
        """Whether this pause is unlike any before, and so worth a look at the other guards."""
        unusual = not self._patient and self.stalled > 2 * self._longest + 2
        return unusual or self.stalled > self.limit / 2
