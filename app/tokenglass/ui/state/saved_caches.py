"""The KV caches that are kept for chats other than those at work."""

from PySide6.QtCore import QObject, Signal

from tokenglass.core.backend import Backend
from tokenglass.core.cache_files import delete_cache_files, trim_cache_files
from tokenglass.core.settings import CacheLimits
from tokenglass.store.preferences import Preferences
from tokenglass.ui.state.worker import Worker, local_only


class SavedCaches(QObject):
    changed = Signal()

    def __init__(self, worker: Worker, preferences: Preferences, parent: QObject) -> None:
        super().__init__(parent)
        self._worker = worker
        self._preferences = preferences

    @property
    def limits(self) -> CacheLimits:
        return self._preferences.cache_limits

    def set_limits(self, limits: CacheLimits) -> None:
        self._preferences.cache_limits = limits
        self._apply_limits()
        self.changed.emit()

    def forget(self, chat_id: str) -> None:
        def forget(backends: list[Backend]) -> None:
            for backend in local_only(backends):
                backend.forget(chat_id)
            delete_cache_files(chat_id)  # a model that has closed since may have written one

        delete_cache_files(chat_id)
        self._worker.follow(self._worker.host.call_with_all(forget))

    def _apply_limits(self) -> None:
        limits = self.limits

        def apply(backends: list[Backend]) -> None:
            for backend in local_only(backends):
                backend.limit_caches(limits)
            trim_cache_files(limits.disk_bytes)

        self._worker.follow(self._worker.host.call_with_all(apply))
