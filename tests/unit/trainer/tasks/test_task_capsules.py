import numpy as np
import pytest
import tensorflow as tf

from ringleader.trainer import UsageError
from ringleader.trainer.tasks.capsules import composites
from ringleader.trainer.tasks.capsules.routing import Routed
from tests.fixtures.mnist_and_flow import write_mnist
from tests.rigs.lone_task import built, examples, parameters


def squashed(vector):
    square = vector @ vector
    return vector * square / (1 + square) / np.sqrt(square)


def routed(inputs, weights, rounds):
    """Procedure 1 of the paper, for one example, a capsule at a time. Also the last couplings."""
    votes = np.array(
        [[matrix @ x for matrix in row] for x, row in zip(inputs, weights, strict=True)]
    )
    agreement = np.zeros(votes.shape[:2])
    for _ in range(rounds):
        couplings = np.exp(agreement) / np.exp(agreement).sum(axis=1, keepdims=True)
        outputs = np.array([squashed(couplings[:, j] @ votes[:, j]) for j in range(votes.shape[1])])
        for i, j in np.ndindex(agreement.shape):
            agreement[i, j] += votes[i, j] @ outputs[j]
    return outputs, couplings


def with_lengths(task, lengths):
    """In place of the network: capsules of these lengths."""
    capsules = np.zeros((*np.shape(lengths), task.params.capsule_size), np.float32)
    capsules[..., 0] = lengths
    task.model = lambda images: tf.constant(capsules)
    return np.full((len(capsules), 28, 28, 1), 51, np.uint8)


@pytest.mark.parametrize(("weight", "count"), [(0.392, 8_141_840), (0, 6_804_224)])
def test_the_published_parameter_counts(weight, count):
    assert parameters(built("capsules", f"params.reconstruction_weight={weight}")) == count


@pytest.mark.parametrize("rounds", [1, 3])
def test_routing_follows_the_paper_and_only_the_last_votes_pass_gradients(rounds):
    inputs = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)
    layer = Routed(3, 5, rounds, stddev=0.4)
    with tf.GradientTape() as tape:
        found = layer(inputs)
    weights = layer.kernel.numpy()
    outputs, couplings = zip(*(routed(x, weights, rounds) for x in inputs), strict=True)
    np.testing.assert_allclose(found, outputs, atol=1e-5)

    def with_fixed_couplings(kernel):
        sums = np.einsum("bij,ijkd,bid->bjk", np.array(couplings), kernel, inputs)
        return sum(squashed(vector).sum() for vector in sums.reshape(-1, 5))

    nudge = np.random.default_rng(1).normal(size=weights.shape) * 1e-5
    slope = (with_fixed_couplings(weights + nudge) - with_fixed_couplings(weights - nudge)) / 2
    assert np.sum(tape.gradient(found, layer.kernel) * nudge) == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize(
    ("form", "error"), [("mse", (1 - 0.2) ** 2), ("cross_entropy", np.log1p(np.e) - 0.2)]
)
def test_the_losses_and_top_k_of_known_lengths(form, error):
    task = built("capsules-small", "params.classes=3", f"params.reconstruction={form}")
    image = with_lengths(task, [[0.95, 0.1, 0.0], [0.7, 0.5, 0.3], [0.0, 0.0, 0.0]])
    seen = []
    task.decoder = lambda vectors: seen.append(vectors) or tf.ones((3, 28, 28, 1))
    output = task.loss({"image": image, "label": np.array([0, 1, 2])}, True)
    margins = [0, 0.4**2 + 0.5 * (0.6**2 + 0.2**2), 0.9**2]
    np.testing.assert_allclose(output.loss["margin"], margins, atol=1e-4)
    np.testing.assert_allclose(output.loss["reconstruction"], 0.392 * error, rtol=1e-4)
    np.testing.assert_allclose(seen[0][:, 0], [0.95, 0.5, 0.0])
    assert list(output.metrics["accuracy"]) == [True, False, False]
    assert list(output.metrics["top_2"]) == [True, True, False]


def test_the_multi_object_scores_of_known_lengths():
    task = built("capsules-small", "params.classes=3")
    image = with_lengths(task, [[0.9, 0.8, 0.1], [0.2, 0.9, 0.3]])
    metrics = task.evaluate({"image": image, "labels": np.array([[0, 1], [2, 0]])}).metrics
    assert list(metrics["accuracy"]) == [1.0, 0.5]
    # The three classes have precisions of 1, 1/2 and 0, and recalls of 1/2, 1 and 0.
    scores = metrics["objects"].compute(*map(np.asarray, metrics["objects"].tensors))
    both = (5 / 6 + 5 / 9) / 3
    expected = {"precision": 0.5, "recall": 0.5, "f05": both, "f1": 4 / 9, "f2": both}
    assert scores == pytest.approx(expected)


def test_composites_show_the_classes_of_their_labels():
    labels = np.arange(30) % 10
    images = np.broadcast_to(25 * labels[:, None, None, None], (30, 28, 28, 1)).astype(np.uint8)
    both = examples(composites.two_objects(images, labels, composites.overlaid), 60)
    assert (both["labels"][:, 0] != both["labels"][:, 1]).all()
    assert (np.minimum(25 * both["labels"].sum(axis=1), 255) == both["image"].T).all()

    numbers = examples(composites.numbers(images, labels, each=1), 90)
    tens, ones = numbers["image"][:, :, :14] // 25, numbers["image"][:, :, 14:] // 25
    assert (numbers["label"] + 10 == (10 * tens + ones).T).all()
    assert sorted(numbers["label"]) == list(range(90))


def test_validation_is_the_end_of_the_training_files(tmp_path):
    images, _ = write_mnist(tmp_path, count=30)
    task = built("capsules-small", f"paths.data={tmp_path}", "params.held_out=10")
    assert len(task.data("train")) == 20
    assert (examples(task.data("validation"), 10)["image"][..., 0] == images[20:]).all()


@pytest.mark.parametrize(
    ("side", "override", "message"),
    [
        (28, "params.held_out=30", "leaves none of 30 images"),
        (28, "params.classes=4", "has 10 classes and the model 4; set params.classes=10"),
        (28, "params.numbers=true", "set params.new_classes=90"),
        (28, "params.kernel=12", "leave nothing of 28 pixels"),
        (20, "seed=0", r"images of shape \(30, 20, 20\)"),
    ],
)
def test_data_and_model_that_do_not_fit_are_refused(tmp_path, side, override, message):
    write_mnist(tmp_path, count=30, side=side)
    with pytest.raises(UsageError, match=message):
        built("capsules-small", f"paths.data={tmp_path}", "params.held_out=0", override).data(
            "train"
        )
