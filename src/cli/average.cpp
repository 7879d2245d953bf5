#include "checkpoint/average.hpp"

#include "anygrid/checkpoint/folder.hpp"
#include "anygrid/checkpoint/format.hpp"
#include "anygrid/cli/commands.hpp"
#include "anygrid/core/text.hpp"
#include "data/files/share.hpp"
#include "interop/location.hpp"

namespace anygrid {

ExitStatus run_average(const AverageArguments& arguments, Session& session) {
  on_first_rank(session.world, [&] {
    std::vector<std::string> paths(arguments.checkpoints.size());
    std::ranges::transform(arguments.checkpoints, paths.begin(), resolve_checkpoint);
    interop::expect_new_file(arguments.out);
    interop::create_folders(parent_folder(arguments.out));
    const std::uint64_t digest = average_checkpoints(paths, arguments.out, session.console);
    session.console.say(fmt::format("wrote the mean of {} to {}, digest {}",
                                    plural(std::ssize(paths), "checkpoint"), arguments.out,
                                    format_digest(digest)));
  });
  return ExitStatus::done;
}

}  // namespace anygrid
