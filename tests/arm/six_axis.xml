<!-- Not a Panda: six joints, position servos, a straight tool, and a loose cube ahead of it in qpos. -->
<mujoco model="six-axis">
  <compiler angle="radian"/>
  <custom><numeric name="episode_seconds" data="2"/></custom>
  <default>
    <joint armature=".3" damping="2"/>
    <geom type="capsule" size=".04" contype="0" conaffinity="0"/>
    <position kp="2000" forcerange="-60 60"/>
  </default>
  <worldbody>
    <geom type="plane" size="1 1 .1" conaffinity="1"/>
    <body name="cube" pos=".5 .2 .02">
      <freejoint/>
      <geom type="box" size=".02 .02 .02" contype="1" conaffinity="1"/>
    </body>
    <body pos="0 0 .1">
      <joint name="pan" axis="0 0 1"/>
      <geom fromto="0 0 -.05 0 0 .1"/>
      <body pos="0 0 .1">
        <joint name="lift" axis="0 1 0"/>
        <geom fromto="0 0 0 .4 0 0"/>
        <body pos=".4 0 0">
          <joint name="elbow" axis="0 1 0"/>
          <geom fromto="0 0 0 .35 0 0"/>
          <body pos=".35 0 0">
            <joint name="pitch" axis="0 1 0"/>
            <joint name="yaw" axis="0 0 1"/>
            <geom fromto="0 0 0 .05 0 0"/>
            <body pos=".05 0 0">
              <joint name="roll" axis="1 0 0"/>
              <geom fromto="0 0 0 .08 0 0" size=".01" contype="1"/>
              <site name="nose" pos=".08 0 0"/>
            </body>
          </body>
        </body>
      </body>
    </body>
    <site name="start" type="box" pos=".55 0 .15" size=".002 .002 .002"/>
    <site name="goal" pos=".55 .03 .15" size=".012"/>
  </worldbody>
  <actuator>
    <position joint="pan"/><position joint="lift"/><position joint="elbow"/>
    <position joint="pitch"/><position joint="yaw"/><position joint="roll"/>
  </actuator>
  <keyframe>
    <key name="home" qpos=".5 .2 .02 1 0 0 0  0 -.85 1.5 .92 0 0"/>
  </keyframe>
</mujoco>
