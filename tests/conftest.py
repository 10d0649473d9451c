import os

import pytest
from hypothesis import settings

from asrbatch.errors import keeping_flags

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def messages_as_written():
    """Tests quote errors with flags, as the source does. test_keywords.py overrides this."""
    with keeping_flags():
        yield
