"""Run folders whose launches are written by hand, for any number of ranks and any clocks."""

from ringleader.cluster.protocol import Exit
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import note_beginning, read_launch
from ringleader.cluster.run.records import (
    WORK,
    AttemptRecord,
    Failure,
    LaunchRecord,
    RankRecord,
    RunRecord,
)
from ringleader.cluster.supervision.summaries import write_summary


def timesheet(**seconds):
    return dict.fromkeys(WORK, 0.0) | seconds


class Records:
    """With `released`, they hold only what release 0.1.0 wrote."""

    def __init__(self, path, hosts=("n0", "n1"), released=False):
        self.folder, self.hosts, self.released = RunFolder.at(path), list(hosts), released
        self.folder.create()
        self.run = RunRecord.read(self.folder.record) or RunRecord(mathematics={})

    def launch(self, name, started=0.0, seconds=10.0, skew=0.0, **ending):
        """By the clock of the first host. The others' are `skew` ahead. See `ranks`."""
        folder, new = self.folder, not self.released
        if new:
            note_beginning(folder, name)
        ended = None if seconds is None else started + seconds
        host = self.hosts[0] if new else None
        LaunchRecord(id=name, host=host, started=started, ended=ended).write(
            folder.launch_record(name)
        )
        self.ranks(name, started + 1, skew, **ending)
        if new and ended is not None:
            write_summary(folder, read_launch(folder, name))
        return self

    def ranks(
        self,
        name,
        started=0.0,
        skew=0.0,
        *,
        steps=None,
        saved=None,
        booked=None,
        stale=None,
        kind=None,
        culprit=0,
        life=5.0,
    ):
        """The ranks finish, unless one fails with this `kind`, and brings the others down.

        With `steps`, the first and the last, they train from two seconds after `started`. Rank 0
        had last written the `stale` step and timesheet.
        """
        size, new = len(self.hosts), not self.released
        step, booked = steps[1] if steps else 0, booked or timesheet()
        for rank, host in enumerate(self.hosts):
            now = started + skew * (host != self.hosts[0])
            record = RankRecord(rank=rank, size=size, host=host, pid=1, guard_pid=1, started=now)
            record.ended, path = now + life, self.folder.rank_record(name, rank)
            if new:
                record.step, record.timesheet = step, booked
            if kind:
                role = "culprit" if rank == culprit else "victim"
                record.failure = Failure(kind=kind, rank=rank, step=step, cause="why", role=role)
                record.after_another = rank != culprit if new else None
                path = self.folder.failure_record(name, rank)
            else:
                record.exit = Exit.FINISHED
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(record.text())
        if steps:
            step, booked = stale or (step, booked)
            attempt = AttemptRecord(
                launch=name,
                started=started,
                updated=started + 2,
                first_step=steps[0],
                step=step,
                saved_step=(steps[0] if kind else step) if saved is None else saved,
                exit=None if kind else Exit.FINISHED,
                world_size=size,
                hosts=self.hosts,
                threads=1,
                directory="",
                **({"restored": started + 2, "timesheet": booked} if new else {}),
            )
            self.run.attempts.append(attempt)
            self.run.write(self.folder.record)
