"""What the server must not forget, in SQLite or PostgreSQL. A write is durable when it returns."""

from solvers.standalone.store.database import StoreFailed
from solvers.standalone.store.queries import Store, open_store
from solvers.standalone.store.rows import Answer, AnswerKind, ClientRow, RecordRow

__all__ = ["Answer", "AnswerKind", "ClientRow", "RecordRow", "Store", "StoreFailed", "open_store"]
