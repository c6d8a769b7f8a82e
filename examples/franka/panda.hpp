// Runs an exported six-axis controller on a Franka robot, through libfranka. It has not met a robot.
//
// The robot's end-effector frame must be the scene's tip site, and its load must be set.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include <franka/model.h>
#include <franka/robot.h>

#include "controller.h"

namespace steadyhand {

// In the base frame. The rotation is row by row, and the force is that wanted on the tool.
struct Subgoal {
  std::array<double, 3> position;
  std::array<double, 9> rotation;
  std::array<double, 6> force;
};

enum class Progress { kMoving, kDone, kBlocked };

// libfranka's transforms are 4 x 4, column by column.
inline Subgoal pose(const franka::RobotState& state) {
  Subgoal tip{};
  for (int i = 0; i < 3; ++i) {
    tip.position[i] = state.O_T_EE[12 + i];
    for (int k = 0; k < 3; ++k) tip.rotation[3 * i + k] = state.O_T_EE[4 * k + i];
  }
  return tip;
}

// Of the surroundings on the tool, about the tip. libfranka's is of the tool on them, about K.
inline std::array<double, 6> wrench(const franka::RobotState& state) {
  std::array<double, 6> at_tip{}, in_base{};
  for (int i = 0; i < 6; ++i)
    for (int k = 0; k < 3; ++k)
      at_tip[i] -= state.EE_T_K[4 * k + i % 3] * state.K_F_ext_hat_K[i / 3 * 3 + k];
  for (int i = 0; i < 3; ++i) {
    const int a = (i + 1) % 3, b = (i + 2) % 3;
    at_tip[3 + i] += state.EE_T_K[12 + a] * at_tip[b] - state.EE_T_K[12 + b] * at_tip[a];
  }
  for (int i = 0; i < 6; ++i)
    for (int k = 0; k < 3; ++k) in_base[i] += state.O_T_EE[4 * k + i % 3] * at_tip[i / 3 * 3 + k];
  return in_base;
}

class Panda {
 public:
  // libfranka's mass matrix leaves out the motors. `armature` is the scene's, in kg m^2.
  explicit Panda(franka::Robot& robot, double armature = 0.1)
      : robot_(robot), model_(robot.loadModel()), armature_(armature) {
    static_assert(CONTROLLER_PERIOD == 0.001, "export the controller with --dt 0.001");
    controller_reset(&memory_);
  }

  // Moves the joints straight to `goal`, at up to `speed` rad/s. It feels for nothing on the way.
  void home(const std::array<double, 7>& goal, double speed = 0.3) {
    std::array<double, 7> start{};
    double time = 0, seconds = 0;
    robot_.control([&](const franka::RobotState& state, franka::Duration period) {
      if (seconds == 0) {
        start = state.q_d;
        seconds = 1;  // a minimum-jerk move peaks at 15/8 of its mean speed
        for (int j = 0; j < 7; ++j)
          seconds = std::max(seconds, 1.875 * std::abs(goal[j] - start[j]) / speed);
      }
      time += period.toSec();
      const double t = std::min(time / seconds, 1.0), share = t * t * t * (10 - 15 * t + 6 * t * t);
      franka::JointPositions command(start);
      for (int j = 0; j < 7; ++j) command.q[j] += share * (goal[j] - start[j]);
      return t < 1 ? command : franka::MotionFinished(command);
    });
  }

  // Zeroes the force. The arm must rest, and touch nothing.
  void tare(int readings = 200) {
    std::array<double, 6> mean{};
    for (int k = 0; k < readings; ++k) {
      const auto reading = wrench(robot_.readOnce());
      for (int i = 0; i < 6; ++i) mean[i] += reading[i] / readings;
    }
    controller_tare(&memory_, mean.data());
  }

  // Each millisecond `next` may change the subgoal, which begins as the tip's own pose. It is given
  // the seconds so far, and returns false to finish. Returns false if a fault stopped the arm.
  bool run(const std::function<bool(double, Progress, Subgoal&)>& next) {
    Subgoal subgoal{};
    double time = 0, progress = 0;
    int ticks = 0, faults = 0;
    const auto step = [&](const franka::RobotState& state, franka::Duration period) {
      const Subgoal tip = pose(state);
      if (ticks++ == 0) {
        controller_reset_at(&memory_, state.tau_J_d.data());
        subgoal = tip;
      }
      time += period.toSec();
      const bool more = faults || next(time, static_cast<Progress>(progress), subgoal);
      const auto columns = model_.zeroJacobian(franka::Frame::kEndEffector, state);
      auto mass = model_.mass(state);
      std::array<double, 42> jacobian;
      for (int j = 0; j < 7; ++j) {
        mass[8 * j] += armature_;
        for (int i = 0; i < 6; ++i) jacobian[7 * i + j] = columns[6 * j + i];
      }
      std::array<double, 7> torque;
      const int status = controller_step(
          &memory_, state.q.data(), state.dq.data(), tip.position.data(), tip.rotation.data(),
          jacobian.data(), mass.data(), model_.coriolis(state).data(), wrench(state).data(),
          nullptr /* the robot compensates gravity */, subgoal.position.data(),
          subgoal.rotation.data(), subgoal.force.data(), torque.data(), &progress);
      faults += faults || status == CONTROLLER_FAULT;
      const bool finished = faults ? faults > kBrakingTicks : !more;
      return finished ? franka::MotionFinished(franka::Torques(torque)) : franka::Torques(torque);
    };
    // The controller limits the torque's rate itself, and a filter would be a lag that is not proved.
    robot_.control(step, false, franka::kMaxCutoffFrequency);
    return faults == 0;
  }

 private:
  static constexpr int kBrakingTicks = 100;
  franka::Robot& robot_;
  franka::Model model_;
  double armature_;
  controller_state memory_;
};

}  // namespace steadyhand
