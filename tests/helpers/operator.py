"""What an operator can do to a test's deployment, through the operations layer."""

from autoscaler.operations.access import local_caller
from autoscaler.operations.backup import Backup, save
from autoscaler.operations.base import Context
from autoscaler.operations.restore import Restore


class Operated:
    """Is mixed into a class that has `settings` and `store`."""

    @property
    def context(self):
        return Context(self.settings, local_caller(), lambda _warning: None, self.store)

    def run(self, operation):
        return self.context.run(operation)

    def backup(self, path):
        return save(path, self.run(Backup()))

    def restore(self, path, **options):
        return self.run(Restore(path.read_bytes(), str(path), **options))
