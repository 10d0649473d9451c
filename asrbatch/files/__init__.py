"""Bytes at a location: a local path or any fsspec URL.

Writes are atomic and durable, and transient faults are retried. A missing file raises
FileNotFoundError; a fault of the storage itself raises StorageError.
"""

from asrbatch.files.clients import filesystem as filesystem
from asrbatch.files.clients import forget_listings as forget_listings
from asrbatch.files.faults import storage_error as storage_error
from asrbatch.files.listing import exists as exists
from asrbatch.files.listing import is_file as is_file
from asrbatch.files.listing import is_folder as is_folder
from asrbatch.files.listing import modified as modified
from asrbatch.files.listing import names as names
from asrbatch.files.listing import stamps as stamps
from asrbatch.files.listing import walk as walk
from asrbatch.files.local import PARTIAL as PARTIAL
from asrbatch.files.local import partial_name as partial_name
from asrbatch.files.reading import RangeReader as RangeReader
from asrbatch.files.reading import open_read as open_read
from asrbatch.files.reading import open_seekable as open_seekable
from asrbatch.files.reading import read as read
from asrbatch.files.remote_listing import Stamp as Stamp
from asrbatch.files.retry import RETRY_DELAYS_S as RETRY_DELAYS_S
from asrbatch.files.retry import at_once as at_once
from asrbatch.files.retry import retrying as retrying
from asrbatch.files.retry import retrying_until as retrying_until
from asrbatch.files.storage_options import KeptOptions as KeptOptions
from asrbatch.files.urls import PathLike as PathLike
from asrbatch.files.urls import is_object_store as is_object_store
from asrbatch.files.urls import is_url as is_url
from asrbatch.files.urls import is_web as is_web
from asrbatch.files.urls import join as join
from asrbatch.files.urls import resolve as resolve
from asrbatch.files.urls import without_query as without_query
from asrbatch.files.urls import without_secrets as without_secrets
from asrbatch.files.writing import discard as discard
from asrbatch.files.writing import move as move
from asrbatch.files.writing import open_write as open_write
from asrbatch.files.writing import remove as remove
from asrbatch.files.writing import remove_partial as remove_partial
from asrbatch.files.writing import write as write
from asrbatch.files.writing import write_all as write_all
