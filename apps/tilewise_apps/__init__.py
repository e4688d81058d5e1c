"""Seven applications on `tilewise serve`. Their interface is the `tilewise-apps` command."""
