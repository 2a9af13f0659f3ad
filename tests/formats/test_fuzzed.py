import random

import pytest

from hotstep import formats
from tests import fuzz
from tests.shared_files import ROOT

FOUND = sorted((ROOT / "tests" / "fixtures" / "fuzzed").glob("*"))


@pytest.mark.parametrize("reader", formats.READERS)
def test_every_reader_has_seeds_that_open_and_survives_their_mutations(reader):
    seeds, chance = fuzz.seeds()[reader], random.Random(0)
    assert set(map(fuzz.exercise, seeds)) == {reader != "foreign"}
    opened = [fuzz.exercise(fuzz.mutated(chance.choice(seeds), chance)) for _ in range(25)]
    assert not all(opened)


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.name)
def test_what_the_fuzzer_found_opens_or_is_refused(path):
    assert fuzz.fault_in(path.read_bytes())[1] is None
