#pragma once

#include <cstdlib>
#include <string>

namespace anygrid::test {

/// An environment variable, for this process and those it starts, while the object lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace anygrid::test
