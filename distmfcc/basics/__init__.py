"""Small tools that every layer uses. None knows of jobs, audio or stores."""
