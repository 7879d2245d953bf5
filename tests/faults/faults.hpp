#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "support/job.hpp"

/// Runs the program on a file system that misbehaves, by preloading shim/shim.cpp.
namespace anygrid::test {

/// A way to reach a checkpoint.
struct Way {
  std::string name;
  int ranks = 2;
  std::string io = "auto";
  std::string components;  ///< Open MPI's choice of MPI-IO.

  friend std::ostream& operator<<(std::ostream& out, const Way& way) { return out << way.name; }
};

inline const Way kOneRank{"one rank", 1};
inline const Way kDirect{"direct", 2, "direct"};
inline const Way kOmpio{"OMPIO", 2, "mpio", "ompio"};
inline const Way kRomio{"ROMIO", 2, "mpio", "^ompio"};
inline const Way kAutomatic{"auto"};
inline const std::vector<Way> kWays{kDirect, kOmpio, kRomio};

/// Strikes calls on the files of a job's scratch folder.
struct Fault {
  /// open, read, write, stat, fsync, rename, close, resize, reserve, remove or uncache.
  std::string call;
  std::string name;  ///< A part of the path.
  int number = 0;    ///< Which of a rank's matching calls, from 1; 0 for all.
  int rank = -1;     ///< -1 for all.
  /// "fail" with EIO, "quota", "kill" the rank, "garble" a write, "hold" until release(), or "slow"
  /// the thread's later reads.
  std::string effect = "fail";
  long file_system = 0;  ///< The type that fstatfs gives `rank`, unless 0.
  int stripes = 0;       ///< Those that Lustre gives a file, unless 0.
};

struct Call {
  int rank = 0;
  std::string kind;
  long detail = 0;  ///< An open's flags, or a pwrite's bytes.
  std::string path;
};

/// A one-layer job in exact mode, so that any grid continues it with the same bits. Two ranks split
/// it by TP, and so exchange stripes as they save.
class FaultyJob : public Job {
 public:
  explicit FaultyJob(const Words& overrides = {});

  Words command_under(const Way& way, const Fault& fault, const Words& flags = {}) const;

  /// Whatever its exit status.
  Outcome train_under(const Way& way, const Fault& fault, const Words& flags = {}) const;

  /// Those of the last launch, in order.
  std::vector<Call> calls() const;

  void release() const { scratch().write("released", ""); }

  /// Whether a name in the run's folder has this part.
  bool holds(std::string_view part) const;
};

}  // namespace anygrid::test
