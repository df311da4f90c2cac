from corestream.work import Work

__all__ = ["Work"]
