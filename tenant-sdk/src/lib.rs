//! The manifest, project templates, builds and the admin client.
