from tests.explain.conftest import scene

__all__ = ["scene"]
