import pytest

from ledgerformer.simulate import simulate


def test_labels_are_drawn_from_the_true_probabilities():
    examples = simulate(4_000).examples.sort("true_probability")
    for fifth in examples.iter_slices(len(examples) // 5 + 1):
        assert fifth["defaulted"].mean() == pytest.approx(fifth["true_probability"].mean(), abs=0.03)


def test_a_seed_gives_one_bank():
    first, again, other = (simulate(50, seed=seed).streams for seed in (1, 1, 2))
    assert all(first[name].equals(again[name]) for name in first)
    assert not first["payments"].equals(other["payments"])
