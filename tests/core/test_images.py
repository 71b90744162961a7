from math import inf

from hostler.core.images import Baked, is_used, next_build, one_more

DAY = 86400
IMAGE = Baked("id", "name", "settings", at=1000.0)


def test_an_image_is_baked_again_after_a_week_or_as_soon_as_the_settings_change():
    assert next_build(IMAGE, None, "settings", bake=True) == 1000 + 7 * DAY
    assert next_build(IMAGE, None, "other", bake=True) == next_build(None, None, "", True) == -inf
    assert next_build(IMAGE, None, "other", bake=False) == inf


def test_failed_builds_back_off_to_one_a_day_until_the_settings_change():
    failures, pauses = None, []
    for _ in range(2000):
        failures = one_more(failures, "settings", 0.0, "cause")
        pauses.append(next_build(None, failures, "settings", bake=True))
    assert pauses[:3] == [300, 600, 1200] and pauses[-1] == DAY
    assert next_build(None, failures, "other", bake=True) == -inf
    assert one_more(failures, "other", 0.0, "cause").count == 1


def test_machines_use_an_image_only_while_it_matches_the_pool():
    by_hand = Baked("id", "name", "settings", 0.0, by_hand=True)
    assert is_used(IMAGE, "settings", bake=True) and is_used(by_hand, "settings", bake=False)
    assert not is_used(IMAGE, "settings", bake=False)
    assert not is_used(IMAGE, "other", bake=True) and not is_used(by_hand, "other", bake=False)
