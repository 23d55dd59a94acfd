#include "platform/descriptor.h"

#include "platform/scan.h"

int descriptor_of_file(FILE *file) { return fileno(file); }

unsigned descriptor_probe(int fd, unsigned interest) {
  if (fd < 0) return IO_BROKEN;
  ScanEntry entry = {.fd = fd, .events = scan_interest(interest)};
  return poll(&entry, 1, 0) > 0 ? scan_events(&entry) & (interest | IO_BROKEN) : 0;
}
