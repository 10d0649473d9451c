from tests.servers import s3_server  # noqa: F401
