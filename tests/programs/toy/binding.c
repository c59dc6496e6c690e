// Calls the toy from another library, as a Python extension would.
void toy_jump(void *handle);

long bound_jump(void *handle, long times) {
  for (long done = 0; done < times; done++) toy_jump(handle);
  return times;
}
