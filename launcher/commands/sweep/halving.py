"""Successive halving: train the points to a rung, and go on with the best of them."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from ringleader.cluster.protocol import Exit
from ringleader.cluster.requests import TrainRequest
from ringleader.cluster.run.records import RunRecord
from ringleader.configs.units import counted
from ringleader.launcher.api import control
from ringleader.launcher.api.preparation import set_old_run_aside
from ringleader.launcher.backends.polling import sharing_answers
from ringleader.launcher.commands.sweep import follow_up
from ringleader.launcher.commands.sweep.grid import Point
from ringleader.launcher.commands.sweep.rungs import (
    Rung,
    Standing,
    check_earlier_scores,
    plan_rungs,
    ranked,
    standing,
)
from ringleader.launcher.commands.sweep.running import Runner, repeating, unfinished
from ringleader.launcher.messages import say, table, tell
from ringleader.launcher.summary import short


def halve(points: Sequence[Point], runner: Runner, dry_run: bool) -> Exit:
    _tell_plan(points[0], plan_rungs(points))
    due, active = unfinished(points)
    check_earlier_scores(points)
    runner.render(due)
    return Halving(points, runner, bool(active) or follow_up.is_active(points), dry_run).run()


class Halving:
    def __init__(
        self,
        points: Sequence[Point],
        runner: Runner,
        is_active: bool = False,
        dry_run: bool = False,
        tried: int = 0,
    ) -> None:
        """`tried`: how many rungs' jobs have ended. It is 0 unless this is a search's own job."""
        self._points, self._runner = points, runner
        self._is_active, self._dry_run, self._tried = is_active, dry_run, tried
        self._checked, self._again = bool(tried), repeating(points)

    def run(self) -> Exit:
        rungs, alive = plan_rungs(self._points), list(self._points)
        results: list[Standing] = []
        for number, rung in enumerate(rungs):
            halt = self._train(alive, rung, number) if number >= self._tried else None
            alive = [replace(point, job=replace(point.job, fresh=False)) for point in alive]
            with sharing_answers():
                standings = ranked(alive, rung)
                halt = halt or _undecided(standings, self._again)
            keep = 0 if halt or rung.is_last else rungs[number + 1].points
            best = [one for one in standings[:keep] if one.score is not None]
            results[:0] = standings[len(best) :]
            folders = {one.point.job.folder for one in best}
            if not (alive := [point for point in alive if point.job.folder in folders]):
                break
        if self._dry_run:
            return Exit.FINISHED
        say(f"\n{_table(results, rung, decided=not halt)}")
        failed = any(one.score is None for one in results)
        code, advice = halt or (Exit.FAILED if failed else Exit.FINISHED, "")
        if not halt and any(not one.reached for one in results):
            advice = f"{self._again} gives the failed points another try"
        if advice:
            say(f"\n{advice}")
        return code

    def _train(self, alive: list[Point], rung: Rung, number: int) -> tuple[Exit, str] | None:
        """Returns the exit code and the last words, if the search does not go on in here."""
        runner, target, again = self._runner, self._runner.target, self._again
        with sharing_answers():
            due = [_until(point, rung) for point in alive if not standing(point, rung).reached]
        if not due:
            return None
        if self._is_active:
            return Exit.FINISHED, f"jobs of this search are queued or running; {again} shows more"
        if self._dry_run:
            say(runner.render(due))
            return Exit.FINISHED, ""
        if not self._checked:
            runner.check(due)
            if target.queued and not (target.wait or rung.is_last):
                follow_up.rehearse(self._points, target)
            self._checked = True
        for job in [] if target.queued else (point.job for point in due):
            if job.fresh and job.folder.is_run():  # now, or after Ctrl-C its scores would count
                control.refuse_if_active(job.folder)
                set_old_run_aside(job.folder)
        say(f"\n=== rung {number + 1}: {counted(len(due), 'point')} to train until {rung.until}")
        ending = runner.run(due)
        if ending.signalled or Exit.INTERRUPTED in ending.exits:
            return Exit.STOPPED if ending.signalled else Exit.INTERRUPTED, f"{again} goes on"
        if not target.queued or target.wait:
            return None
        if rung.is_last:
            return Exit.FINISHED, f"once these have ended, {again} shows the ranking"
        follow_up.queue(self._points, due, target, runner.limit, tried=number + 1)
        return Exit.FINISHED, f"the search goes on by itself; {again} shows how it stands"


def _until(point: Point, rung: Rung) -> Point:
    if rung.is_last:
        return point
    request = TrainRequest(pause_after=str(rung.until))
    # A pause is not the run's end, and calls for no mail and no advice.
    return replace(point, job=replace(point.job, request=request, throwaway=True))


def _state(point: Point) -> str:
    folder = point.job.folder
    return str(control.status(folder, sparing=True)["state"]) if folder.is_run() else "not started"


def _undecided(standings: list[Standing], again: str) -> tuple[Exit, str] | None:
    """A point that has failed, or was refused, is out. One that was stopped may yet be the best."""
    for one in standings:
        if not one.reached and (state := _state(one.point)) not in ("failed", "not started"):
            where = short(one.point.job.folder.path)
            return Exit.STOPPED, f"{where} is {state}, short of its rung; {again} goes on"
    return None


def _tell_plan(point: Point, rungs: list[Rung]) -> None:
    every, length = point.job.loaded.config.validation.every, rungs[-1].until
    starts = [Fraction(0), *(rung.until.amount for rung in rungs)]
    work = sum(x.points * (x.until.amount - start) for x, start in zip(rungs, starts, strict=False))
    share = float(work / (rungs[0].points * length.amount))
    steps = ", then ".join(f"{rung.points} until {rung.until}" for rung in rungs)
    if every and every.unit == length.unit:
        tell(f"halving: {steps}; {share:.0%} of the training of all in full")
    else:
        tell(f"halving: {steps}; each trains on to its next validation (every {every})")


@sharing_answers()
def _table(results: list[Standing], newest: Rung, decided: bool) -> str:
    """A block for each rung, the longest first: only within one are the scores comparable."""
    metric = results[0].point.job.loaded.config.validation.metric
    rows: list[tuple[object, ...]] = [("run", "state", "rung", f"best {metric}", "description")]
    for before, one in zip([results[0], *results], results, strict=False):
        job, state = one.point.job, _state(one.point)
        if one.reached and one.score is None and state != "failed":
            state = "not finite"
        elif one.reached and state == "stopped":
            state = "dropped" if decided or one.rung != newest else "paused"
        if one.rung != before.rung:
            rows.append(("",) * len(rows[0]))
        score = "" if one.score is None else f"{one.score:.4g}"
        run = RunRecord.read_if_whole(job.folder.record)
        description = job.loaded.config.description + " (amended)" * bool(run and run.amendments)
        rows.append((short(job.folder.path), state, one.rung.until, score, description))
    return table(rows)
