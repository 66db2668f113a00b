-- Redis runs scripts in Lua 5.1, with these globals added.
std = "lua51"
read_globals = {
  "KEYS",
  "ARGV",
  redis = { fields = { "call", "pcall" } },
  struct = { fields = { "pack", "unpack" } },
  cmsgpack = { fields = { "pack", "unpack" } },
}
