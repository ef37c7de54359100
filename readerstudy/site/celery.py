import os
import warnings

import django
from celery.exceptions import SecurityWarning

from readerstudy.core import home

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "readerstudy.site.settings")
home.create_home_directory()
django.setup()

from readerstudy.core import locks, scratch  # noqa: E402
from readerstudy.jobs import job_queue  # noqa: E402
from readerstudy.jobs.tasks import app  # noqa: E402

__all__ = ["app"]

# Celery warns about running as root, and recommends options that `serve` does not have.
warnings.simplefilter("ignore", SecurityWarning)
scratch.redirect_temporary_files()
if app.conf.broker_url.startswith("sqla+"):
    # The SQLAlchemy broker creates its tables on first use, so workers that start concurrently would race.
    with locks.acquire_lock(home.HOME / "start.lock"), app.connection() as broker:
        for queue in job_queue.QUEUES:
            broker.default_channel.queue_purge(queue)  # This broker never deletes delivered messages.
        # Not a transport option: this broker passes those to SQLAlchemy, which rejects `polling_interval`.
        broker.get_transport_cls().polling_interval = 0.2
