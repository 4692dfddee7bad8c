"""How a task draws and pads its data: what ranks and resumes must agree on, and what to warn of."""

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.resume_rules import refuse_changes
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference
from ringleader.trainer.data.feed import Feed
from ringleader.trainer.data.sampling.samplers import Bucketed
from ringleader.trainer.evaluation.scoring import Scorer
from ringleader.trainer.evaluation.splits import Splits

KEY = "sampling"  # among a manifest's values
Facts = dict[str, str]


def facts(feed: Feed) -> Facts:
    found = {"draws": feed.sampler.facts()} if feed.sampler else {}
    if feed.unpacks:
        found["unpacking"] = "by scale_factor, which from_hdf5(mask_and_scale=False) turns off"
    return found | ({"padding": f"to a multiple of {feed.multiple}"} if feed.multiple else {})


def check_ranks(by_rank: list[Facts]) -> None:
    for rank, own in enumerate(by_rank):
        if changes := difference(by_rank[0], own, absent="none"):
            raise UsageError(
                f"ranks 0 and {rank} sample the train data differently ({changes[0]}); compute "
                "weights and lengths from the same data and in a fixed order, such as sorted()"
            )


def check_saved(folder: RunFolder, saved: Facts, own: Facts) -> None:
    what = "sampling" if saved.get("unpacking") == own.get("unpacking") else "reading"
    refuse_changes(folder, f"{what} of the train data", difference(saved, own, absent="none"))


def training_warnings(feed: Feed, splits: Splits, batch_size: int) -> list[str]:
    scorers = (splits.validation | splits.test).values()
    found, sampler = [x for scorer in scorers for x in scoring_warnings(scorer)], feed.sampler
    if isinstance(sampler, Bucketed):
        examples = sampler.smallest * feed.count // sampler.count
        if examples < batch_size:
            found.append(
                f"a bucket of the train data has only {examples} of the {batch_size} examples for "
                "a batch, so its batches repeat them; give Data.bucketed fewer boundaries"
            )
    return found


def scoring_warnings(scorer: Scorer) -> list[str]:
    feed, found = scorer.feed, []
    if feed.sampler and feed.sampler.reweights:
        found.append(
            f"each {feed.split} example counts once in the scores, since the weights of Data.mix, "
            "weighted and balanced apply only to training"
        )
    if feed.sampler and feed.sampler.mixes and scorer.count < feed.count:
        found.append(
            f"the first {scorer.count:,} {feed.split} examples are scored, and a mix has its sets "
            "one after another; to score some of each, mix a subset of each"
        )
    return found
