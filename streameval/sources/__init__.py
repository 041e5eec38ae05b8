"""Private. The one place where input is understood and checked."""
