"""Answers a login with the account that Django reads in it."""

import json
from wsgiref.simple_server import make_server

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path


def login(request):
    from django.contrib.auth.forms import UsernameField

    is_json = "json" in request.content_type
    fields = json.loads(request.body) if is_json else request.POST
    name = fields.get("username") or request.GET.get("username")
    account = UsernameField().clean(name).lower().encode()
    return HttpResponse(account, headers={"Content-Length": len(account)})


urlpatterns = [path("login", login)]
settings.configure(
    ALLOWED_HOSTS=["*"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
)
server = make_server("127.0.0.1", 0, get_wsgi_application())
print(server.server_port, flush=True)
server.serve_forever()
