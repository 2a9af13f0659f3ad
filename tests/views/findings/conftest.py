from tests.record.conftest import spend  # noqa: F401
