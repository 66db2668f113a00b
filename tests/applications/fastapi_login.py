"""Answers a login with the account that FastAPI reads in it."""

import socket

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

app = FastAPI()


class Login(BaseModel):
    username: str


@app.post("/login", response_class=PlainTextResponse)
async def login(request: Request):
    is_form = "form" in request.headers.get("content-type", "")
    fields = await request.form() if is_form else await request.json()
    return Login.parse_obj(fields).username.strip().lower()


listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listener])
