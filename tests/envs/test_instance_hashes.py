"""Results directories store instance hashes, so a refactoring must not change them."""

import pytest

from bellmark.envs import baird, icu_sepsis, linear_gaussian, lock, mnar_continuous


@pytest.mark.parametrize(
    ("build_instance", "expected"),
    [
        (lambda: lock.build(lock.Params()), "b7327301da4bad8b"),
        (lambda: baird.build(baird.Params()).source, "8b935f894210c242"),
        (lambda: linear_gaussian.build(linear_gaussian.Params()), "b0045dd2af92032a"),
        (lambda: mnar_continuous.build(mnar_continuous.Params()), "6bde013c9cefc3c1"),
        (lambda: icu_sepsis.build(icu_sepsis.Params(missing=0.3)), "d0e03dd6ca052228"),
    ],
    ids=["lock", "baird", "linear_gaussian", "mnar_continuous", "icu_sepsis"],
)
def test_the_instance_hash_is_unchanged(build_instance, expected):
    assert build_instance().instance_hash == expected
