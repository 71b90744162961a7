from itertools import islice

from hostler.util.retries import delays


def test_delays_grow_to_the_longest_and_stay_there():
    assert list(islice(delays(1, 5), 5)) == [1, 2, 4, 5, 5]
    assert next(islice(delays(1, 5), 5000, None)) == 5


def test_delays_end_after_the_given_number():
    assert list(delays(1, 100, factor=5, times=3)) == [1, 5, 25]
