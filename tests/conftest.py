import os
from fnmatch import fnmatch

import pytest
from hypothesis import settings

from asrbatch.errors import keeping_flags

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

# Files whose tests start servers and many processes, wait for faults, or need root.
SLOW = """
    cluster/* storage/* test_docs test_guest test_install test_notebooks test_typing
    */test_end_to_end */test_runs exports/test_destination features/test_compiled
    files/test_secrets huggingface/test_hub pipeline/test_command pipeline/test_extending
    pipeline/test_faults pipeline/test_long_life pipeline/test_safe_update pipeline/test_submit
    pipeline/test_update_sequences reading/test_resuming reading/test_safety reading/test_serving
    reading/test_training reading/test_views reading/test_whisper report/test_page
    report/test_plot store/test_released tokenizer/test_external tokenizer/test_libraries
    tokenizer/test_workers
""".split()  # noqa: SIM905


def pytest_itemcollected(item):
    name = item.nodeid.removeprefix("tests/").partition(".py")[0]
    if any(fnmatch(name, pattern) for pattern in SLOW):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def messages_as_written():
    """Tests quote errors with flags, as the source does. test_keywords.py overrides this."""
    with keeping_flags():
        yield
