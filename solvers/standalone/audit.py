"""One log line for each change, whatever the log level."""

import logging

import structlog

_log = structlog.wrap_logger(
    None, wrapper_class=structlog.make_filtering_bound_logger(logging.INFO)
)


def audit(action: str, **facts: object) -> None:
    _log.info("audit", action=action, **facts)
