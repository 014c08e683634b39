"""Limits how often a signal makes widgets repaint."""

from PySide6.QtCore import QObject, QTimer, SignalInstance

FRAME_MS = 60  # with few cores, drawing takes its time from the model


class Throttle(QTimer):
    """Emits a signal at most once a frame, however often it is asked to."""

    def __init__(self, signal: SignalInstance, parent: QObject) -> None:
        super().__init__(parent, singleShot=True, interval=FRAME_MS)
        self.timeout.connect(signal)

    def request(self) -> None:
        if not self.isActive():
            self.start()
