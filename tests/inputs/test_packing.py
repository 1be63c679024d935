import numpy as np
import pytest

from swm_jax.inputs.batches import (
    Example,
    Pool,
    inference_batches,
    micro_batches,
    step_examples,
    training_batches,
)
from swm_jax.inputs.packing import Layout, pack
from tests.helpers import random_forest


def arrays(*prompts):
    return [np.array(prompt, np.int32) for prompt in prompts]


def seen_by(rows, readout):
    """The tokens and positions that the mask shows to a readout token."""
    r, i = divmod(readout, rows.tokens.shape[1])
    visible = [j for j in range(i + 1) if i < rows.end[r, j]]
    return rows.tokens[r, visible].tolist(), rows.position[r, visible].tolist()


def test_a_trie_by_hand():
    packed = pack(arrays([7, 8, 2], [9], [7, 8, 1, 5], [7, 8], [9]), Layout(1, (4, 8, 16)))
    assert packed.rows.tokens.tolist() == [[7, 8, 1, 5, 2, 9, 0, 0]]
    assert packed.rows.position.tolist() == [[0, 1, 2, 3, 2, 0, 0, 0]]
    assert packed.rows.end.tolist() == [[5, 5, 4, 4, 5, 6, 7, 8]]
    assert packed.readout.tolist() == [4, 5, 3, 1, 5]
    assert packed.real_tokens == 6


def test_a_tree_too_large_for_a_row_repeats_its_state():
    packed = pack(arrays(*([7, 7, 7, leaf] for leaf in range(1, 6))), Layout(4, (5,)))
    assert packed.rows.tokens.tolist() == [
        [7, 7, 7, 1, 2],
        [7, 7, 7, 3, 4],
        [7, 7, 7, 5, 0],
        [0, 0, 0, 0, 0],
    ]


def test_without_sharing_each_prompt_has_a_row():
    packed = pack(arrays([1, 2], [1, 3]), Layout(2, (4,), share=False))
    assert packed.rows.tokens.tolist() == [[1, 2, 0, 0], [1, 3, 0, 0]]


@pytest.mark.parametrize("seed", range(40))
def test_every_prompt_is_served_once_and_sees_just_itself(seed):
    prompts = [prompt for tree in random_forest(seed) for prompt in tree]
    served = []
    for indices, packed in inference_batches(prompts, Layout(1 + seed % 3, (32, 64))):
        assert len(packed.rows.tokens) == 1 + seed % 3
        served += indices
        for i, readout in zip(indices, packed.readout, strict=True):
            expected = prompts[i].tolist(), list(range(len(prompts[i])))
            assert seen_by(packed.rows, readout) == expected
    assert sorted(served) == list(range(len(prompts)))


@pytest.mark.parametrize("seed", range(20))
def test_a_transition_stays_in_one_micro_batch(seed):
    forest = random_forest(seed)
    examples = [Example(tree, np.ones(len(tree)), delta=n) for n, tree in enumerate(forest)]
    served = []
    for batch in micro_batches(examples, Layout(2, (32, 40)), width=8):
        assert all(len(part.rows.tokens) == 2 for part in batch.parts)
        for slot in np.flatnonzero(batch.labels.prompted.any(axis=1)):
            served.append(n := int(batch.labels.delta[slot]))
            for k, prompt in enumerate(forest[n]):
                (part,) = (part for part in batch.parts if part.present[slot, k])
                assert seen_by(part.rows, part.readout[slot, k])[0] == prompt.tolist()
    assert sorted(served) == list(range(len(forest)))


@pytest.mark.parametrize("start", [0, 1, 3, 5])  # An epoch is two and a half steps.
def test_a_new_stream_goes_on_with_the_same_batches(start):
    examples = [Example(tree, np.ones(len(tree)), n) for n, tree in enumerate(random_forest(0))]

    def stream(start):
        return list(training_batches([Pool(examples, 5)], Layout(2, (64,)), 2, 0, range(start, 8)))

    np.testing.assert_equal(stream(start), stream(0)[start:])


def test_a_step_depends_only_on_the_seed_and_its_number():
    pools = [Pool(range(10), 10), Pool(range(100, 140), 10)]
    steps = [step_examples(pools, 4, seed=0)[i] for i in range(20)]
    assert step_examples(pools, 4, seed=0)[7:9][0] == steps[7] != step_examples(pools, 4, 1)[7]
    assert all(sum(x < 100 for x in step) == 2 for step in steps)

    drawn = [x for step in steps for x in step]
    first, second = ([x for x in drawn[i : i + 20] if x < 100] for i in (0, 20))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert sorted(x for x in drawn if x >= 100) == list(range(100, 140))
