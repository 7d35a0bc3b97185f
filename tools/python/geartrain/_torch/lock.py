"""The back end's one lock. A fork waits for it, so that the child never finds it taken."""

import os
import threading

LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)
