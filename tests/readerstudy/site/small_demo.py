"""`manage.py` with fewer cases in the demo studies, because each case takes seconds to generate or correct."""

import os

import django

from readerstudy.site import cli

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "readerstudy.site.settings"
    django.setup()
    from readerstudy.site import demo

    demo.FINISHED_HEAD_OPTIONS["cases"] = 3
    demo.OPEN_HEAD_OPTIONS["cases"] = 1
    cli.main()
