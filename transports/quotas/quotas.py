"""One server's accounts and pools."""

import time
from collections.abc import Callable

from ...core.engine.limits import Limits
from ...core.engine.turn import LOCAL_USER, User
from ..resends import Resends
from .accounts import RATE_PERIOD, Account
from .downloads import DownloadPool
from .uploads import UnauthenticatedPool, Upload, UploadPool


class Quotas:
    """Keeps an account for each user who has been seen lately, and one for all unknown clients."""

    def __init__(self, limits: Limits) -> None:
        self.unauthenticated = Account(limits)
        self.downloads = DownloadPool(limits)
        self._limits = limits
        self._resends = Resends()
        self._uploads = UploadPool(limits)
        self._unauthenticated_uploads = UnauthenticatedPool(limits)
        self._local = Account(limits, is_sole_user=True)
        self._accounts: dict[str, Account] = {}
        self._pruned_at = time.monotonic()

    def account(self, user: User) -> Account:
        """Return the user's account."""
        if user is LOCAL_USER:  # Not by equality, since an app's user may have the same id.
            return self._local
        if (now := time.monotonic()) - self._pruned_at > RATE_PERIOD:
            self._accounts = {id: kept for id, kept in self._accounts.items() if not kept.is_idle}
            self._pruned_at = now
        if user.id not in self._accounts:
            self._accounts[user.id] = Account(self._limits)
        return self._accounts[user.id]

    def upload(self, account: Account, cut_off: Callable[[], object] = lambda: None) -> Upload:
        """Begin a request. `cut_off` closes the connection of an unknown client."""
        pool = self._unauthenticated_uploads if account is self.unauthenticated else self._uploads
        return Upload(pool, account, self._limits, self._resends, cut_off)
