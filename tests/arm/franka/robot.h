// A stand-in for the little of libfranka that the adapter uses. The test supplies the physics.
#pragma once
#include <array>
#include <functional>

// mode 0 only reads; 1 sets the joints; 2 applies torques for a millisecond.
extern "C" {
void (*exchange)(int mode, const double* command, void* state);
}

namespace franka {
using Joints = std::array<double, 7>;
constexpr double kMaxCutoffFrequency = 1000;
enum class Frame { kEndEffector };
struct Duration {
  double seconds;
  double toSec() const { return seconds; }
};
struct RobotState {
  Joints q, q_d, dq, tau_J_d;
  std::array<double, 16> O_T_EE, EE_T_K;
  std::array<double, 6> K_F_ext_hat_K;
  std::array<double, 42> jacobian;
  std::array<double, 49> mass;
  Joints coriolis;
};
struct Torques {
  Torques(const Joints& values) : tau_J(values) {}
  Joints tau_J;
  bool finished = false;
};
struct JointPositions {
  JointPositions(const Joints& values) : q(values) {}
  Joints q;
  bool finished = false;
};
template <class Command>
Command MotionFinished(Command command) {
  command.finished = true;
  return command;
}
struct Model {
  auto zeroJacobian(Frame, const RobotState& state) const { return state.jacobian; }
  auto mass(const RobotState& state) const { return state.mass; }
  auto coriolis(const RobotState& state) const { return state.coriolis; }
};
struct Robot {
  explicit Robot(const char*) {}
  Model loadModel() { return {}; }
  RobotState readOnce() { return exchange(0, nullptr, &state), state; }
  void control(std::function<JointPositions(const RobotState&, Duration)> callback) {
    loop(callback, 1, &JointPositions::q);
  }
  void control(std::function<Torques(const RobotState&, Duration)> callback, bool, double) {
    loop(callback, 2, &Torques::tau_J);
  }
  template <class Callback, class Field>
  void loop(Callback callback, int mode, Field field) {
    readOnce();
    for (double period = 0;; period = 0.001) {  // the first call has a period of zero
      const auto command = callback(state, Duration{period});
      exchange(mode, (command.*field).data(), &state);
      if (command.finished) return;
    }
  }
  RobotState state;
};
}  // namespace franka
