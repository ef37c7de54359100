"""The Celery application, which the web process and the workers share."""

import os

from celery import Celery

# Stored in brokers' messages.
TASK_NAME = "readerstudy.work_through"

# These variables override Celery's settings, so another application's values would select the wrong broker.
for _name in [name for name in os.environ if name.startswith("CELERY_")]:
    del os.environ[_name]

app = Celery("readerstudy")
app.config_from_object("django.conf:settings", namespace="CELERY")
