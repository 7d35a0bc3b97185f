#ifndef API_RANKS_WORKING_TEAM_H_
#define API_RANKS_WORKING_TEAM_H_

#include "api/ranks/team.h"

namespace geartrain {

// The team whose work this thread is doing, or null. It lets a service that a plugin calls hold a
// meeting, which only that very object may do.
Team* WorkingTeam();

}  // namespace geartrain

#endif  // API_RANKS_WORKING_TEAM_H_
