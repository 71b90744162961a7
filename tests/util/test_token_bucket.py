from hostler.util.token_bucket import TokenBucket


def test_a_burst_is_free_and_the_next_token_takes_its_time():
    bucket = TokenBucket(per_second=2, burst=3)
    for _ in range(3):
        assert bucket.ready_at() <= 100
        bucket.take(100)
    assert 100.49 < bucket.ready_at() <= 100.5
    assert 101.49 < bucket.ready_at(3) <= 101.5


def test_a_debt_is_paid_off_and_the_level_stops_at_the_burst():
    bucket = TokenBucket(per_second=2, burst=3)
    bucket.take(0, 7)
    assert [bucket.level(now) for now in (0, 2, 60)] == [-4, 0, 3]


def test_a_resized_bucket_still_lacks_what_was_taken():
    bucket = TokenBucket(per_second=1, burst=10)
    bucket.take(0, 8)
    bucket.resize(0, per_second=4, burst=20)
    assert [bucket.level(now) for now in (0, 1)] == [12, 16]


def test_a_bucket_with_no_rate_is_always_ready():
    bucket = TokenBucket()
    bucket.take(5, 1000)
    assert bucket.ready_at() <= 5
