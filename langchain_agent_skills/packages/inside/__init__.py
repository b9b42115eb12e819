"""Programs that are copied into sandboxes. They import only what their language comes with."""
