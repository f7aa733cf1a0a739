"""One log format for our own lines and those of libraries: text for people, or JSON."""

import logging
import sys
from contextlib import suppress
from typing import TextIO, cast

import structlog

# These log request bodies and signatures at debug level.
_SECRET_BEARING_LOGGERS = ("boto3", "botocore", "google", "kubernetes_asyncio", "urllib3")


class _Stderr:
    """A full disk or a closed pipe loses lines. It must not also fail the work that was logged."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


_STDERR = _Stderr()


def _is_news(record: logging.LogRecord) -> bool:
    """uvloop reports TLS data that arrives on a connection which a timeout has just closed."""
    error = record.exc_info and record.exc_info[1]
    is_closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return not (is_closed and str(record.msg).startswith("Fatal error on SSL protocol"))


def configure(log_format: str = "text", level: str = "info") -> None:
    stamp: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True, key="time"),
        structlog.processors.format_exc_info,
    ]
    render: structlog.typing.Processor = (
        structlog.processors.JSONRenderer()
        if log_format == "json"
        else structlog.processors.LogfmtRenderer(key_order=["time", "level", "event"])
    )
    threshold = logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[*stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _STDERR)),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=stamp)
    )
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.getLogger("asyncio").addFilter(_is_news)
    logging.getLogger("providers.host").setLevel(threshold)
    for name in _SECRET_BEARING_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
