// Goes home, tares, and lowers the tool by up to 2 cm, until it rests on whatever is there.
#include <cstdio>

#include "panda.hpp"

int main(int count, char** arguments) {
  if (count != 2) return std::fprintf(stderr, "usage: touch ROBOT\n"), 2;
  franka::Robot robot(arguments[1]);
  steadyhand::Panda panda(robot);
  panda.home({0, 0, 0, -2.2, 0, 2.2, 0});
  panda.tare();
  auto outcome = steadyhand::Progress::kMoving;
  bool lowered = false;
  const bool sound = panda.run([&](double time, auto progress, steadyhand::Subgoal& subgoal) {
    if (!lowered) subgoal.position[2] -= 0.02;
    lowered = true;
    outcome = progress;
    return progress == steadyhand::Progress::kMoving && time < 20;
  });
  const char* words[] = {"still moving", "nothing there", "touched"};
  std::puts(sound ? words[static_cast<int>(outcome)] : "stopped by a fault");
  return !sound;
}
