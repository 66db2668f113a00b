// Answers a login with the account that Express reads in it.
const express = require("express");
const multiparty = require("multiparty");

function multipart(request, _response, next) {
  if (!request.is("multipart/form-data")) return next();
  const form = new multiparty.Form();
  request.body = {};
  form.on("field", (name, value) => (request.body[name] = value));
  form.on("part", (part) => part.on("error", () => {}).resume());
  form.on("error", next).on("close", next).parse(request);
}

const app = express().use(express.json(), express.urlencoded({ extended: true }), multipart);
app.post("/login", (request, response) => {
  const name = request.body.username ?? request.query.username;
  response.send(String(name).normalize("NFKC").trim().toLowerCase());
});
const server = app.listen(0, "127.0.0.1", () => console.log(server.address().port));
