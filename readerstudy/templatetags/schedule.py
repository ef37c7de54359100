from django import template

from readerstudy.launch.schedule import count_sessions

register = template.Library()
register.simple_tag(count_sessions, name="count_sessions")
