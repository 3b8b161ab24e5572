// Unsent drafts must not pass to the next person who signs in.
sessionStorage.clear();
