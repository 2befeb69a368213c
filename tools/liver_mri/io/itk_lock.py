"""The lock around ITK's file readers and writers."""

import threading

ITK_IO_LOCK = threading.Lock()  # its NRRD library has a global error stack, so two corrupt files at once crash it
