import numpy as np

from bellmark.envs.support.hashing import compute_hash


def test_the_hash_is_a_prefix_of_the_sha256_of_the_concatenation():
    # The test vector of FIPS 180-2 for "abc".
    assert compute_hash("a", b"b", np.array([ord("c")], np.uint8)) == "ba7816bf8f01cfea"
    assert compute_hash("abc", length=8) == "ba7816bf"


def test_an_arrays_hash_does_not_depend_on_its_memory_layout():
    array = np.arange(6.0).reshape(2, 3)
    assert compute_hash(np.asfortranarray(array)) == compute_hash(array.tobytes())
