import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from readerstudy.core import home, scratch

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "readerstudy.site.settings")
home.create_home_directory()
application = get_wsgi_application()
scratch.redirect_temporary_files()
# Import every view now, so that the first request is not delayed.
get_resolver().check()
