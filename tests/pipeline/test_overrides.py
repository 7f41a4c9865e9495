from contextlib import ExitStack
from types import SimpleNamespace

from pipeline.overrides import override_attribute


def test_overlapping_users_keep_the_change_until_the_last_has_left():
    library, first, second = SimpleNamespace(limit=5), ExitStack(), ExitStack()
    unlimited = override_attribute(library, "limit", None)
    first.enter_context(unlimited)
    second.enter_context(unlimited)
    first.close()
    assert library.limit is None
    second.close()
    assert library.limit == 5
