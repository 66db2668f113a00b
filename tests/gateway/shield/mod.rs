//! What keeps good clients served through a flood.
